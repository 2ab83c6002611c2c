"""The accuracy gate, which compares the patched vLLM with the unpatched release."""

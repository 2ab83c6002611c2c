"""Scripts and plugins that run in another Python: vLLM's, lm_eval's, or that of a user's server.

They cannot import the harness. The harness names them by their paths.
"""

from pathlib import Path

FOLDER = Path(__file__).parent

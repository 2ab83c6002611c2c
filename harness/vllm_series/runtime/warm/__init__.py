"""Starting Python with the slow libraries already imported. start.py explains how."""

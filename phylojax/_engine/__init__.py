"""The engines that prune. They know arrays, and nothing of models or files. See engine.py."""

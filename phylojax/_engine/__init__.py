"""The engines. They know arrays, and nothing of models or files."""

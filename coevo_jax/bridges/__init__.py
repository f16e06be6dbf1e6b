"""OFA and UnifiedIO-2 need transformers 4, so each runs in a child process, in an environment of its own.

The `*_model` modules run there: they take pixels and prompts, and return token ids. The `*_judge` modules write the
prompts and read the ids. Whatever `unifiedio2_model` imports must stay valid on Python 3.10.
"""

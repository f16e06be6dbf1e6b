"""OFA and UnifiedIO-2 need transformers 4, so each runs in a child process, in an environment of its own.

`ofa`, `unifiedio2`, `tensors` and `pixels` are imported there, and need of this package only `errors`. The last
three must stay valid on Python 3.10, for UnifiedIO-2. Each `Model` takes pixels and prompts and returns token ids;
`coevo_jax.judges` asks and reads them.
"""

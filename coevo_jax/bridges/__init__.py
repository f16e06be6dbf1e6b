"""OFA and UnifiedIO-2 need old libraries, so each runs in a child process under a Python of its own.

`ofa`, `unifiedio2`, `tensors` and `pixels` are imported there: they need Python 3.10, and of this package only
`errors`. Their `Model` takes pixels and prompts and returns token ids; `coevo_jax.judges` asks and reads them.
"""

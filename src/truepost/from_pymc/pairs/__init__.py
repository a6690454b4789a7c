"""From a `pm.Model` of conjugate pairs to its posterior.

`solve` is the entry. `counts` reads the beta, gamma and Dirichlet pairs, and `normals` the Wishart ones.
Both prove with `parameters` that each variable enters as the textbook has it, and in no other way.
"""

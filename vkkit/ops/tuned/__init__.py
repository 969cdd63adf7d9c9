"""The host side of the tuned shaders: what each needs, its settings, and its grid."""

// The push constants of every shader here. Invocations take one element each, from `first` up to `n`.
layout(push_constant) uniform Push { float k; float offset; uint n; uint first; };

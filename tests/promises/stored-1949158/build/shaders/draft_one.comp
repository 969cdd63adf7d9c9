not yet GLSL

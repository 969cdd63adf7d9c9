// What the shaders for images share. Element i is the texel AT of an image of 8 x 8.
#include "push.glsl"
layout(local_size_x = 32) in;
#define I (first + gl_GlobalInvocationID.x)
#define AT ivec2(I % 8, I / 8)

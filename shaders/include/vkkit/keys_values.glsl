// Reading one element of attention's keys or values, each of which may be floats or blocks of 32.
//
// Include <vkkit/blocks.glsl>, declare buffers with the arrays `K_TYPE k[]` and `V_TYPE v[]`, and then include
// this file. K_FORMAT and V_FORMAT name their types as W_FORMAT does. It defines key_at(view, at) and
// value_at(view, at), by including <vkkit/dequantize.glsl> once for each buffer, under other names.
#include <vkkit/view.glsl>

#undef W_FORMAT
#undef W_TYPE
#define W_FORMAT K_FORMAT
#define W_TYPE K_TYPE
#define w k
#define BLOCK_SIZE KEY_BLOCK_SIZE
#define LEVELS KEY_LEVELS
#define dequantize dequantize_key
#define weight_at key_at
#include <vkkit/dequantize.glsl>

#undef VKKIT_DEQUANTIZE
#undef W_FORMAT
#undef W_TYPE
#undef w
#undef BLOCK_SIZE
#undef LEVELS
#undef dequantize
#undef weight_at
#define W_FORMAT V_FORMAT
#define W_TYPE V_TYPE
#define w v
#define weight_at value_at
#include <vkkit/dequantize.glsl>
#undef w

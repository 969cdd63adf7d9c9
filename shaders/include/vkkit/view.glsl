// Indexing a strided tensor of up to four axes.
//
// A shape or a position is a uvec4, fastest axis first as in ggml: x runs along a row, y counts rows, and
// z and w are the two batch axes. NumPy lists the same axes in the opposite order.
#ifndef VKKIT_VIEW
#define VKKIT_VIEW

// Counted in elements of the buffer's array, which are blocks if the tensor is quantized.
struct View {
    uint offset;  // a binding starts at an aligned address, and the tensor may start a little later
    uint stride_x, stride_y, stride_z, stride_w;
};

// The index in the buffer's array of the element at a position.
uint locate(View view, uvec4 at) {
    return view.offset + at.x * view.stride_x + at.y * view.stride_y + at.z * view.stride_z + at.w * view.stride_w;
}

uint row_count(uvec4 shape) {
    return shape.y * shape.z * shape.w;
}

uint element_count(uvec4 shape) {
    return shape.x * row_count(shape);
}

// The position of a row's first element, with rows numbered through both batch axes.
uvec4 row_start(uvec4 shape, uint row) {
    uint plane = row / shape.y;
    return uvec4(0, row % shape.y, plane % shape.z, plane / shape.z);
}

// The position of the element with that number in row-major order.
uvec4 position(uvec4 shape, uint element) {
    return uvec4(element % shape.x, row_start(shape, element / shape.x).yzw);
}

#endif

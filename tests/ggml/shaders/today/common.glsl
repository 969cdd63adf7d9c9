#extension GL_EXT_shader_explicit_arithmetic_types : require

uint unfold(uvec3 id) { return (id.z * 512 + id.y) * 512 + id.x; }

uint dot4(uvec4 a, uvec4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

uvec4 coordinates(uint i, uvec3 shape) {
    return uvec4(i % shape.x, i / shape.x % shape.y, i / shape.x / shape.y % shape.z, i / shape.x / shape.y / shape.z);
}

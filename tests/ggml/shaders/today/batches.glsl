uint matrix_of(uint batch) { return batch / ne12 / broadcast3 * ne02 + batch % ne12 / broadcast2; }

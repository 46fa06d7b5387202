// Tensors are [token][head][width], and scores are [head][query][key].
#define KERNEL(name) \
    kernel void name(global const uint4 *shape, global const float *a, global const float *b, global float *out)
#define SHAPE const uint heads = shape->x, queries = shape->y, keys = shape->z, width = shape->w, i = get_global_id(0)
// `b` has `count` tokens from position `first`, and they begin at `b[start]`.
#define PAGE const uint first = shape[1].x, count = shape[1].y, start = shape[1].z

KERNEL(project) { SHAPE; out[i] = 0.9f * a[i ^ 1]; }

KERNEL(scores) {
    SHAPE;
    PAGE;
    uint row = i / count, head = row / queries;
    uint q = (row % queries * heads + head) * width, k = start + (i % count * heads + head) * width;
    float sum = 0;
    for (uint d = 0; d < width; d++) sum += a[q + d] * b[k + d];
    out[row * keys + first + i % count] = sum;
}

KERNEL(scale) { SHAPE; out[i] = a[i] / sqrt((float)width); }

KERNEL(mask) { SHAPE; out[i] = i % keys <= i / keys % queries + keys - queries ? a[i] : -1e30f; }

KERNEL(softmax) {
    SHAPE;
    float most = -1e30f, sum = 0;
    for (uint j = i * keys; j < (i + 1) * keys; j++) most = max(most, a[j]);
    for (uint j = i * keys; j < (i + 1) * keys; j++) sum += out[j] = exp(a[j] - most);
    for (uint j = i * keys; j < (i + 1) * keys; j++) out[j] /= sum;
}

KERNEL(weigh) {
    SHAPE;
    PAGE;
    uint row = (i / width % heads * queries + i / width / heads) * keys + first;
    float sum = first ? out[i] : 0;
    for (uint j = 0; j < count; j++) sum += a[row + j] * b[start + j * heads * width + i % (heads * width)];
    out[i] = sum;
}

KERNEL(blend) { SHAPE; out[i] = 0.9f * a[i] + 0.1f * b[i]; }

// Tensors are [token][head][width], and scores are [head][query][key].
// `b` has `count` tokens from position `first`, and they begin at `b[start]`.
struct Shape { heads: u32, queries: u32, keys: u32, width: u32, first: u32, count: u32, start: u32 }
struct Item { @builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u }

@group(0) @binding(0) var<uniform> s: Shape;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

fn index(item: Item) -> u32 {
    // Every kernel then has the same bindings.
    _ = s.heads;
    _ = b[0];
    return item.id.y * item.groups.x * 64u + item.id.x;
}

@compute @workgroup_size(64)
fn project(item: Item) {
    let i = index(item);
    if i >= arrayLength(&out) { return; }
    out[i] = 0.9 * a[i ^ 1u];
}

@compute @workgroup_size(64)
fn scores(item: Item) {
    let i = index(item);
    let row = i / s.count;
    let head = row / s.queries;
    if head >= s.heads { return; }
    let q = (row % s.queries * s.heads + head) * s.width;
    let k = s.start + (i % s.count * s.heads + head) * s.width;
    var sum = 0.0;
    for (var d = 0u; d < s.width; d++) { sum += a[q + d] * b[k + d]; }
    out[row * s.keys + s.first + i % s.count] = sum;
}

@compute @workgroup_size(64)
fn scale(item: Item) {
    let i = index(item);
    if i >= arrayLength(&out) { return; }
    out[i] = a[i] / sqrt(f32(s.width));
}

@compute @workgroup_size(64)
fn mask(item: Item) {
    let i = index(item);
    if i >= arrayLength(&out) { return; }
    out[i] = select(-1e30, a[i], i % s.keys <= i / s.keys % s.queries + s.keys - s.queries);
}

@compute @workgroup_size(64)
fn softmax(item: Item) {
    let i = index(item);
    if i >= s.heads * s.queries { return; }
    var most = -1e30;
    var sum = 0.0;
    for (var j = i * s.keys; j < (i + 1u) * s.keys; j++) { most = max(most, a[j]); }
    for (var j = i * s.keys; j < (i + 1u) * s.keys; j++) { out[j] = exp(a[j] - most); sum += out[j]; }
    for (var j = i * s.keys; j < (i + 1u) * s.keys; j++) { out[j] /= sum; }
}

@compute @workgroup_size(64)
fn weigh(item: Item) {
    let i = index(item);
    if i >= arrayLength(&out) { return; }
    let row = (i / s.width % s.heads * s.queries + i / s.width / s.heads) * s.keys + s.first;
    let token = s.heads * s.width;
    var sum = select(out[i], 0.0, s.first == 0u);
    for (var j = 0u; j < s.count; j++) { sum += a[row + j] * b[s.start + j * token + i % token]; }
    out[i] = sum;
}

@compute @workgroup_size(64)
fn blend(item: Item) {
    let i = index(item);
    if i >= arrayLength(&out) { return; }
    out[i] = 0.9 * a[i] + 0.1 * b[i];
}

// Tensors: {shape, data}, row-major. Rows are answered one by one, so the first extent is 1.

const sizeOf = (shape) => shape.reduce((size, extent) => size * extent, 1);
const zeros = (shape) => ({ shape, data: new Float64Array(sizeOf(shape)) });
const tensor = (shape, numbers) => ({ shape, data: Float64Array.from(numbers) });
const scalar = (number) => tensor([], [number]);
const times = (x) => tensor([x.shape[1]], Array(x.shape[1]).keys());

/** Weights are little-endian float32, in base64. */
function unpack([shape, base64]) {
  const text = atob(base64);
  const bytes = new DataView(new ArrayBuffer(text.length));
  for (let at = 0; at < text.length; at++) bytes.setUint8(at, text.charCodeAt(at));
  return { shape, data: zeros(shape).data.map((_, at) => bytes.getFloat32(4 * at, true)) };
}

/** An extent of -1 stands for the rest. */
function reshape({ data }, shape) {
  return { shape: shape.map((n) => (n < 0 ? data.length / -sizeOf(shape) : n)), data };
}

const stridesOf = (shape) => shape.map((_, axis) => sizeOf(shape.slice(axis + 1)));
const offsetOf = (starts, strides) => starts.reduce((sum, n, axis) => sum + n * strides[axis], 0);

/** For each cell of `shape` in turn, its place in data that is walked with these strides. */
function places(shape, strides, offset = 0) {
  const result = new Int32Array(sizeOf(shape));
  result[0] = offset;
  for (let axis = shape.length - 1, done = 1; axis >= 0; done *= shape[axis--]) {
    const end = done * shape[axis];
    for (let at = done; at < end; at++) result[at] = result[at - done] + strides[axis];
  }
  return result;
}

/** The strides that repeat a tensor of shape `small` over `shape`. */
function repeating(small, shape) {
  const padded = [...Array(shape.length - small.length).fill(1), ...small];
  return stridesOf(padded).map((stride, axis) => (padded[axis] === 1 ? 0 : stride));
}

function view(x, shape, strides, offset) {
  const result = zeros(shape);
  const from = places(shape, strides, offset);
  for (let at = 0; at < from.length; at++) result.data[at] = x.data[from[at]];
  return result;
}

function broadcast(x, shape) {
  if (x.data.length === sizeOf(shape)) return { shape, data: x.data };
  return view(x, shape, repeating(x.shape, shape));
}

function transpose(x, axes) {
  const strides = stridesOf(x.shape);
  return view(x, axes.map((axis) => x.shape[axis]), axes.map((axis) => strides[axis]));
}

/** A negative start counts from the end, and an extent of -1 is the whole axis. */
function slice(x, starts, shape) {
  const strides = stridesOf(x.shape);
  const offset = offsetOf(starts.map((n, axis) => (n < 0 ? x.shape[axis] + n : n)), strides);
  return view(x, shape.map((n, axis) => (n < 0 ? x.shape[axis] : n)), strides, offset);
}

function patches(image, shape, [down, across]) {
  const [row, y, x] = stridesOf(image.shape);
  return view(image, shape, [row, y * down, x * across, y, x, 1]);
}

function assemble(pieces, starts, shape, fill) {
  const result = zeros(shape.map((n, axis) => (n < 0 ? pieces[0].shape[axis] : n)));
  const strides = stridesOf(result.shape);
  result.data.fill(fill);
  pieces.forEach((piece, index) => {
    const to = places(piece.shape, strides, offsetOf(starts[index], strides));
    for (let at = 0; at < to.length; at++) result.data[to[at]] = piece.data[at];
  });
  return result;
}

const take = (x, chosen) => tensor([1, chosen.length], chosen.map((at) => x.data[at]));

function gather(table, indices) {
  const width = table.shape.at(-1);
  const count = table.data.length / width;
  const result = zeros([...indices.shape, width]);
  indices.data.forEach((index, at) => {
    if (!Number.isInteger(index) || index < 0 || index >= count) {
      throw new Refusal("out_of_range", `${index} is not a whole number from 0 to ${count - 1}.`);
    }
    result.data.set(table.data.subarray(index * width, (index + 1) * width), at * width);
  });
  return result;
}

/** Apply a function of up to three numbers to tensors or numbers, broadcasting as NumPy does. */
function map(operation, ...given) {
  const operands = given.map((x) => (typeof x === "number" ? scalar(x) : x));
  const shape = Array(Math.max(...operands.map((x) => x.shape.length))).fill(1);
  for (const x of operands) {
    const skipped = shape.length - x.shape.length;
    x.shape.forEach((n, axis) => (shape[skipped + axis] = Math.max(n, shape[skipped + axis])));
  }
  const result = zeros(shape);
  const [a, b = a, c = a] = operands.map((x) => broadcast(x, shape).data);
  for (let at = 0; at < a.length; at++) result.data[at] = operation(a[at], b[at], c[at]);
  return result;
}

const add = (a, b) => a + b;
const subtract = (a, b) => a - b;
const multiply = (a, b) => a * b;
const divide = (a, b) => a / b;
const maximum = (a, b) => Math.max(a, b);
const less = (a, b) => a < b;
const equal = (a, b) => a === b;
const where = (condition, a, b) => (condition ? a : b);
const clip = (x, low, high) => Math.min(Math.max(x, low), high);

function reduce(operation, first, x, shape) {
  const skipped = x.shape.length - shape.length;
  const result = zeros(shape.map((n, axis) => (n < 0 ? x.shape[skipped + axis] : n)));
  const data = result.data.fill(first);
  const to = places(x.shape, repeating(result.shape, x.shape));
  for (let at = 0; at < to.length; at++) data[to[at]] = operation(data[to[at]], x.data[at]);
  return result;
}

/** Contracts the last `depth` axes of `left` with the first `depth` of `right`. */
function matmul(left, right, depth) {
  const result = zeros([...left.shape.slice(0, -depth), ...right.shape.slice(depth)]);
  const width = sizeOf(right.shape.slice(depth));
  const [factors, weights, sums] = [left.data, right.data, result.data];
  for (let row = 0, at = 0; row < sums.length; row += width) {
    for (let line = 0; line < weights.length; line += width) {
      const factor = factors[at++];
      if (factor === 0) continue;
      for (let unit = 0; unit < width; unit++) sums[row + unit] += factor * weights[line + unit];
    }
  }
  return result;
}

/** Run `step(states, inputs) -> [states, results]` over time, and give each result's sequence. */
function scan(sequences, states, reverse, step) {
  const steps = sequences[0].shape[1];
  let history;
  for (let count = 0; count < steps; count++) {
    const time = reverse ? steps - 1 - count : count;
    const inputs = sequences.map(({ shape, data }) => {
      const size = data.length / steps;
      return { shape: [1, 1, ...shape.slice(2)], data: data.slice(time * size, (time + 1) * size) };
    });
    const [next, results] = step(states, inputs);
    history ??= results.map(({ shape }) => zeros([1, steps, ...shape.slice(2)]));
    results.forEach(({ data }, at) => history[at].data.set(data, time * data.length));
    states = next;
  }
  return history;
}

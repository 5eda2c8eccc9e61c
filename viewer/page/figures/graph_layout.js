// Places boxes in layers, from the inputs down. An edge that skips a layer gets a lane of its own there.

export const BOX_WIDTH = 196;
export const BOX_HEIGHT = 62;
const LANE_WIDTH = 8;
const GAP = 14;
const LAYER_HEIGHT = 100;
const SWEEPS = 4;

/** @typedef {{ box: Box | null, x: number, y: number, width: number, above: Place[], below: Place[] }} Place */

/**
 * Each box is as late as its users allow, so that inputs stand next to what reads them.
 * @param {Box[]} boxes
 */
function findDepths(boxes) {
  const depths = new Map(boxes.map((box) => [box, 0]));
  for (const box of [...boxes].reverse()) {
    for (const input of box.inputs.keys())
      depths.set(input, Math.max(depths.get(input) ?? 0, (depths.get(box) ?? 0) + 1));
  }
  return depths;
}

/**
 * Moves each place towards the mean of its neighbours on one side, without overlaps.
 * @param {Place[]} layer
 * @param {"above" | "below"} side
 */
function settle(layer, side) {
  const wished = new Map(
    layer.map((place) => [
      place,
      place[side].length ? place[side].reduce((total, other) => total + other.x, 0) / place[side].length : place.x,
    ]),
  );
  const wish = (/** @type {Place} */ place) => wished.get(place) ?? 0;
  layer.sort((a, b) => wish(a) - wish(b));

  // Runs of places that push each other share the displacement.
  /** @type {{ places: Place[], left: number, width: number }[]} */
  const runs = [];
  for (const place of layer) {
    let run = { places: [place], left: wish(place) - place.width / 2, width: place.width + GAP };
    for (let last = runs.at(-1); last && last.left + last.width > run.left; last = runs.at(-1)) {
      runs.pop();
      const [before, after] = [last.places.length, run.places.length];
      const left = (last.left * before + (run.left - last.width) * after) / (before + after);
      run = { places: last.places.concat(run.places), left, width: last.width + run.width };
    }
    runs.push(run);
  }
  for (const run of runs) {
    let left = run.left;
    for (const place of run.places) {
      place.x = left + place.width / 2;
      left += place.width + GAP;
    }
  }
}

/**
 * @param {Box[]} boxes Each after its inputs.
 * @returns {{ width: number, height: number, places: Place[], edges: { through: Place[], reshards: Reshard[] }[] }}
 */
export function layOut(boxes) {
  const depths = findDepths(boxes);
  const deepest = [...depths.values()].reduce((a, b) => Math.max(a, b), 0);
  /** @type {Place[][]} */
  const layers = Array.from({ length: deepest + 1 }, () => []);
  const add = (/** @type {Box | null} */ box, /** @type {number} */ y) => {
    /** @type {Place} */
    const place = { box, x: 0, y, width: box ? BOX_WIDTH : LANE_WIDTH, above: [], below: [] };
    layers[y / LAYER_HEIGHT].push(place);
    return place;
  };
  // A box, and below it the lane that all its long edges share.
  const trunks = new Map(boxes.map((box) => [box, [add(box, (deepest - (depths.get(box) ?? 0)) * LAYER_HEIGHT)]]));
  const join = (/** @type {Place} */ upper, /** @type {Place} */ lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
    return lower;
  };

  const edges = [];
  for (const [box, [end]] of trunks) {
    for (const [input, reshards] of box.inputs) {
      const trunk = trunks.get(input) ?? [];
      const length = (end.y - trunk[0].y) / LAYER_HEIGHT;
      while (trunk.length < length)
        trunk.push(join(trunk[trunk.length - 1], add(null, trunk[0].y + trunk.length * LAYER_HEIGHT)));
      edges.push({ through: [...trunk.slice(0, length), join(trunk[length - 1], end)], reshards });
    }
  }

  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const layer of sweep === 0 ? [] : layers) settle(layer, "above");
    for (const layer of [...layers].reverse()) settle(layer, "below");
  }
  const places = layers.flat();
  const left = places.reduce((least, place) => Math.min(least, place.x - place.width / 2), Infinity);
  for (const place of places) place.x -= left;
  const width = places.reduce((largest, place) => Math.max(largest, place.x + place.width / 2), 0);
  return { width, height: deepest * LAYER_HEIGHT + BOX_HEIGHT, places: places.filter((place) => place.box), edges };
}

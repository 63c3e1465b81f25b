// Keeps the canvas at the screen's own resolution.

/**
 * Under device emulation, as in the developer tools' phone view, Chromium gives an element's device pixels without the
 * emulated ratio, and the app would draw at twice its size. Where the two disagree, the ratio is believed.
 */
export function believePixelRatio() {
  const name = "devicePixelContentBoxSize";
  const own = Object.getOwnPropertyDescriptor(ResizeObserverEntry.prototype, name);
  if (!own) return;
  Object.defineProperty(ResizeObserverEntry.prototype, name, {
    get() {
      const [told] = own.get.call(this);
      const [inlineSize, blockSize] = [this.contentRect.width, this.contentRect.height].map((side) =>
        Math.round(side * devicePixelRatio),
      );
      // It must still be of the browser's own class, which the app checks.
      const mended = Object.create(told, { inlineSize: { value: inlineSize }, blockSize: { value: blockSize } });
      return [Math.abs(told.inlineSize - inlineSize) > 2 ? mended : told];
    },
  });
}

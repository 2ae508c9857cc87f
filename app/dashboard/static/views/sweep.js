export const sweepView = null;

export const sweepsView = null;

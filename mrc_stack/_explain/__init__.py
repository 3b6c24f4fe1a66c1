"""`mrc explain`: frames become packets, packets become flows, and flows become a story."""

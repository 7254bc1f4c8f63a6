"""The usage meter, prices and simulation of AWS."""

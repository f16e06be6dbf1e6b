"""From a sample to its changed image: the problem, the compiled programs and the devices they run on."""

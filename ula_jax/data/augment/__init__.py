"""Random and central views of images, on the device."""

# The tests' controller rolls out only the image `good`.
image: bad
hook: false

"""References and peers that the drivers and the tests of several families share."""

"""The parts of plumb.nn."""

"""The rivals' packages and versions, from requirements.txt."""

from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
PINS = dict(line.split("==") for line in REQUIREMENTS.read_text().splitlines() if not line.startswith("#"))

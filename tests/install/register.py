"""Run the `reg add` commands that `vkkit doctor` advises. It is for CI's Windows machines alone."""

import re
import subprocess

import vkkit

for command in re.findall(r"`(reg add .*?)`", " ".join(vkkit.doctor()["advice"])):
    subprocess.run(f"{command} /f", check=True)

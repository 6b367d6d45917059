"""Writes a ConfigMap's or a Secret's volume in the steps that the kubelet takes."""

import shutil
import tempfile
from pathlib import Path


def project(volume, files):
    """Each name in the volume is a link through `..data`, which is swapped to a new folder of all the files."""
    volume.mkdir(exist_ok=True)
    data, new = volume / "..data", Path(tempfile.mkdtemp(prefix="..", dir=volume))
    old = data.resolve() if data.exists() else None
    for name, text in files.items():
        (new / name).parent.mkdir(exist_ok=True)
        (new / name).write_text(text)
    (volume / "..data_tmp").symlink_to(new.name)
    (volume / "..data_tmp").replace(data)
    names = {each.name for each in new.iterdir()}
    links = {each.name for each in volume.iterdir() if each.is_symlink() and each != data}
    for name in names - links:
        (volume / name).symlink_to(f"..data/{name}")
    for name in links - names:
        (volume / name).unlink()
    if old:
        shutil.rmtree(old)

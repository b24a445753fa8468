#!/bin/sh
# Usage: install.sh FOLDER UV. Puts a Windows Python there, with this package and what its tests need.
set -eu
folder=$1
uv=$2
python=$folder/python
site=$python/Lib/site-packages

for program in wine micromamba x86_64-w64-mingw32-ld; do
    command -v $program >/dev/null || {
        echo "$program is missing. This needs micromamba, and Debian's wine, wine64 and binutils-mingw-w64-x86-64." >&2
        exit 1
    }
done

rm -rf "$folder"
micromamba create --yes --quiet --prefix "$python" --platform win-64 --channel conda-forge python=3.12
# To Windows, `lib` and `Lib` are one name. And Python's query of WMI fails in Wine 8.
rm -r "$python/lib" "$python/DLLs/_wmi.pyd"

# Extensions written in Rust take their random bytes from a library that Wine 8 lacks.
printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$folder/bcryptprimitives.def"
x86_64-w64-mingw32-ld --shared --entry 0 -o "$python/bcryptprimitives.dll" "$folder/bcryptprimitives.def"

"$uv" pip install --quiet --target "$site" --python-platform windows --python-version 3.12 \
    --constraint constraints.txt --editable ".[all]" --group test
# The installer wrote this checkout's path without its drive.
sed -i 's|^/|Z:/|' "$site"/*mcptoolforge.pth
cp tests/wine/sitecustomize.py "$site"

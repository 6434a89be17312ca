"""AnnData files for the command line."""

from importlib.metadata import version
from pathlib import Path

import anndata
import h5py

from .._read.frames import in_memory
from .._runtime.errors import InputError


def read_file(path: Path, *, backed: bool) -> anndata.AnnData:
    """Read an h5ad file or a zarr folder, or say what is wrong with it."""
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}.")
    try:
        return _read_zarr(path, backed=backed) if path.is_dir() else _read_h5ad(path, backed=backed)
    except Exception as error:  # a damaged file can make its readers raise anything
        raise InputError(
            f"{str(path)!r} cannot be read as {'zarr' if path.is_dir() else 'h5ad'}: {_cause(error)}"
        ) from error


def _read_h5ad(path: Path, *, backed: bool) -> anndata.AnnData:
    path.open("rb").close()  # the system says more plainly than HDF5 why it cannot
    if not h5py.is_hdf5(path):
        raise InputError("it is not an HDF5 file. Convert it to h5ad first.")
    with h5py.File(path) as file:
        if "mod" in file:
            raise InputError("it holds a MuData. Write one modality to an h5ad file.")
        if "col_attrs" in file:
            raise InputError(f"it is a loom file. {_conversion('read_loom', path)}")
        if any(isinstance(group, h5py.Group) and "barcodes" in group for group in file.values()):
            raise InputError(f"it is a 10x Genomics file. {_conversion('read_10x_h5', path)}")
        if "obs" not in file:
            raise InputError("it is an HDF5 file, but holds no AnnData. Convert it first.")
        # Backed mode fails without X, and would load the layers in any case.
        backed = backed and "X" in file
    return anndata.read_h5ad(path, backed="r" if backed else None)


def _read_zarr(path: Path, *, backed: bool) -> anndata.AnnData:
    if any(path.glob("*matrix.mtx*")):
        raise InputError(f"it is a 10x Genomics folder. {_conversion('read_10x_mtx', path)}")
    if not (path / "obs").exists():
        raise InputError("the folder holds no AnnData. Of a SpatialData, name one folder in its tables.")
    if not backed:
        return anndata.read_zarr(path)
    adata = anndata.experimental.read_lazy(path)
    # Only the matrices stay on disk: anndata cannot write lazy tables back.
    for name in ("obs", "var", "obsm", "varm", "uns"):
        lazy = getattr(adata, name)
        setattr(adata, name, in_memory(lazy if name in {"obs", "var"} else dict(lazy)))
    if adata.raw is not None:
        adata.raw = anndata.AnnData(adata.raw.X, var=in_memory(adata.raw.var), varm=in_memory(dict(adata.raw.varm)))
    return adata


def _conversion(reader: str, path: Path) -> str:
    return f"Convert it in Python: `scanpy.{reader}({str(path)!r}).write_h5ad('data.h5ad')`."


def _cause(error: Exception) -> str:
    match error:
        case InputError():
            return str(error)
        case BlockingIOError():
            return "it is locked by a program that has it open for writing. Close it there."
        case OSError() if "unable to lock" in str(error):
            return "its file system has no locks. Set the environment variable HDF5_USE_FILE_LOCKING=FALSE."
        case PermissionError():
            return f"{error.strerror}."
        case MemoryError():
            return "it does not fit in memory. Pass --backed."
        case ImportError():
            return f"{error}. With --backed, it needs `pip install cepip[dask]`."
    if type(error).__name__ == "IORegistryError":  # anndata does not export the class
        return f"its format is newer than anndata {version('anndata')} reads. Upgrade anndata."
    return f"it is damaged or incomplete ({error}). Copy or write it again."

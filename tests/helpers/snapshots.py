"""Record a directory tree, to compare it before and after an operation."""


def snapshot_directory(directory):
    """Return each file's content, and False for each subdirectory, by relative path."""
    return {str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in directory.rglob("*")}

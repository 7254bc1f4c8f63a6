"""Lists job folders. A folder is created implicitly by the first reference to its path."""

from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import get_folder_ancestry
from chalicelib.domain.jobs.job import KnownFolder
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.pagination import Page, PageQuery, find_collection_page
from chalicelib.services.common.request_context import RequestContext
from chalicelib.store import keys
from chalicelib.store.repository import Repository


class FolderView(Model):
    path: str
    right: Permission | None


def build_folder_creation(repository: Repository, folder: str) -> UnitOfWork:
    if not folder or repository.get(keys.FOLDERS.build_name_key(folder)):
        return UnitOfWork()
    paths = get_folder_ancestry(folder)[1:]
    existing_folders = repository.get_many(keys.FOLDERS.build_name_key, paths)
    return UnitOfWork().save(*(KnownFolder(path=path) for path in paths if path not in existing_folders))


def list_folders(context: RequestContext, query: PageQuery) -> Page[FolderView]:
    user = context.user
    page = find_collection_page(
        context, query, keys.FOLDERS, lambda folder: user.has_permission(Permission.VIEW, folder.path)
    )
    return page.render_items(lambda folder: FolderView(path=folder.path, right=user.get_folder_permission(folder.path)))

"""The documents of one kind, as every node sees them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from cachetools import LRUCache

from substrate.base.errors import Reason, SubstrateError
from substrate.config.documents import Document
from substrate.kernel.feature import Feature
from substrate.store import Reader, Transaction
from substrate.store.cluster.replicas import Replicas

T = TypeVar("T")

_DROP = "DELETE FROM documents WHERE version = $1 AND NOT EXISTS (SELECT 1 FROM documents_in_force WHERE version = $1)"
_IN_FORCE = "SELECT name, content FROM documents_in_force JOIN documents USING (version) WHERE kind = $1 ORDER BY name"


class Documents(Feature):
    """Owns the tables that each kind's `DocumentStore` uses."""

    tables = "substrate.documents"


class DocumentStore(Generic[T]):
    """Which documents of one kind are in force, and each version that something running was begun with."""

    def __init__(
        self, kind: str, replicas: Replicas, parse: Callable[[bytes], T], changed: Callable[[], None] = lambda: None
    ) -> None:
        """`changed` is called once other documents are in force on this node."""
        self.in_force: Mapping[str, Document] = {}
        self._kind = kind
        self._parse = parse
        self._changed = changed
        self._parsed: LRUCache[str, T] = LRUCache(256)
        self._replica = replicas.add(f"documents:{kind}", self._load, self._adopt)

    async def publish(self, tx: Transaction, documents: Iterable[Document]) -> None:
        """These are now all that are in force."""
        await self._replica.lock(tx)
        wanted = {document.name: document for document in documents}
        if wanted == await self._load(tx):
            return
        await tx.execute("DELETE FROM documents_in_force WHERE kind = $1", self._kind)
        for name, document in wanted.items():
            await self.keep(tx, document)
            await tx.execute("INSERT INTO documents_in_force VALUES ($1, $2, $3)", self._kind, name, document.version)
        await self._replica.changed(tx)

    async def keep(self, tx: Transaction, document: Document) -> None:
        sql = "INSERT INTO documents VALUES ($1, $2) ON CONFLICT DO NOTHING"
        await tx.execute(sql, document.version, document.content)

    async def drop_unless_in_force(self, tx: Transaction, version: str) -> None:
        await tx.execute(_DROP, version)

    async def content(self, db: Reader, version: str) -> bytes:
        if row := await db.fetch_one("SELECT content FROM documents WHERE version = $1", version):
            return bytes(row[0])
        raise SubstrateError(Reason.NOT_FOUND, f"That version of the {self._kind} has been pruned. Ask again.")

    async def version(self, db: Reader, version: str) -> T:
        if version in self._parsed:
            return self._parsed[version]
        return self.parsed(Document("", await self.content(db, version)))

    def parsed(self, document: Document) -> T:
        version = document.version
        if version not in self._parsed:
            self._parsed[version] = self._parse(document.content)
        return self._parsed[version]

    async def _load(self, db: Reader) -> dict[str, Document]:
        return {name: Document(name, bytes(content)) for name, content in await db.fetch(_IN_FORCE, self._kind)}

    def _adopt(self, documents: dict[str, Document]) -> None:
        self.in_force = documents
        self._changed()

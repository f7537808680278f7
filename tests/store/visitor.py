"""Does things to a store from another process, which may be in a mount namespace. It loads no model unless asked."""

import json
import os
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

from skimrank_engine.store.maintenance import Maintenance
from skimrank_engine.store.store import Store


def killed_at(store, step):
    """Opens it, and dies before that statement or removal of a file."""
    steps, connect, unlink = iter(range(10**6)), sqlite3.connect, os.unlink

    def count(*_):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(count)
        return connection

    sqlite3.connect = traced
    os.unlink = lambda *arguments, **options: (count(), unlink(*arguments, **options))
    Store(store).catalogue.close()


def in_child(function, *arguments):
    if not (child := os.fork()):
        function(*arguments)
        os._exit(0)
    return child


def kill_at_each_step(original, copies):

    for step in range(1000):
        store = shutil.copytree(original, Path(copies, str(step)))
        if not os.waitpid(in_child(killed_at, store, step), 0)[1]:
            return


def open_at_once(store):
    children = [in_child(lambda: Store(store).catalogue.held(["text"])) for _ in range(4)]
    print(*(os.waitpid(child, 0)[1] for child in children))


def fill(folder):
    with Path(folder, "filler").open("ab", buffering=0) as file:
        for size in (1 << 20, 4096):
            try:
                while file.write(bytes(size)):
                    pass
            except OSError:
                pass


def free_a_full_disk(original, disk, *ids):
    """Prints the bytes that were gained, and the ids that remain."""

    store = shutil.copytree(original, Path(disk, "store"))
    before = sum(path.stat().st_size for path in store.rglob("*") if path.is_file() and path.name != "spare")
    fill(disk)
    maintenance = Maintenance(store)
    maintenance.store.delete(ids) if ids else maintenance.compact(drop_derived=False)
    problems = maintenance.verify().problems
    left = [id_ for id_, _ in maintenance.store.catalogue.documents()]
    maintenance.close()
    after = sum(path.stat().st_size for path in store.rglob("*") if path.is_file() and path.name != "spare")
    print(json.dumps([before - after, left, problems]))


def answer(model, *stores):
    """Prints each store's scores in both modes and with another page size, and what `index` says."""
    from skimrank import Reranker, StoreError

    for store in stores:
        answers = {}
        settings = {"store": store, "dtype": "float32", "text_as": "pixels"}
        with Reranker(model, max_pixels=8192, **settings) as reranker:
            answers["ids"] = list(reranker.ids())
            for mode in ("exact", "fast"):
                answers[mode] = reranker.score("ferry fare?", ids=answers["ids"], mode=mode).tolist()
            try:
                reranker.index({"new": "text"})
            except StoreError as error:
                answers["refusal"] = str(error)
        with Reranker(model, max_pixels=4096, **settings) as reranker:
            answers["others"] = len(reranker.rank("ferry", ids=answers["ids"]) + reranker.rank("ferry", ["inline"]))
        answers["format"] = Maintenance(Path(store)).summary().format
        print(json.dumps(answers))


def follow(writable, read_only):
    """Prints the count that a read-only view gives before and after each of two deletions by another process."""
    catalogue = Store(read_only).catalogue
    counts = [catalogue.count()]
    for id_ in ("text", "pdf"):
        os.waitpid(os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, __file__, "delete", writable, id_]), 0)
        counts.append(catalogue.count())
    print(*counts)


def search(query, *stores):
    """Prints each store's hits, its count of pages with no text, its listed ids and its format."""
    for store in map(Store, stores):
        found = store.text.search(query, 10), store.text.textless(0).count, [own.id for own in store.listing()]
        print(json.dumps([*found, store.catalogue.format]))


def search_after_a_full_disk(original, disk):
    """Prints what is found after a deletion there, and how many terms the index has once there is room again."""
    store = Store(shutil.copytree(original, Path(disk, "store")))
    fill(disk)
    store.delete(["big"])
    found = [hit.id for hit in store.text.search("w1 w2", 1)]
    Path(disk, "filler").unlink()
    store.delete([])
    print(json.dumps([found, *store.catalogue.query("SELECT COUNT(*) FROM postings")[0]]))


def follow_search(writable, read_only, query, id_):
    """Prints the ids that a read-only view finds before and after another process deletes one."""
    text = Store(read_only).text
    before = [hit.id for hit in text.search(query, 10)]
    os.spawnv(os.P_WAIT, sys.executable, [sys.executable, __file__, "delete", writable, id_])
    print(json.dumps([before, [hit.id for hit in text.search(query, 10)]]))


def killed_while_reading_text(store, commits):
    """Each document is a batch, and it dies inside the transaction that follows these."""
    from skimrank_engine.store import text

    put = text._put
    done = iter(range(10**6))

    def put_or_die(*arguments):
        put(*arguments)
        if next(done) == int(commits):
            os.kill(os.getpid(), signal.SIGKILL)

    text._put = put_or_die
    text._BATCH_BYTES = 1
    os.waitpid(in_child(lambda: Store(store).text.catch_up()), 0)


def delete(store, id_):
    opened = Store(store)
    opened.delete([id_])
    opened.catalogue.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

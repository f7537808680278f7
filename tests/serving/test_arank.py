import asyncio

import pytest

from skimrank import OverloadedError


def test_concurrent_calls_share_a_batch_and_a_cancelled_one_is_dropped(load, texts, held, until):
    reranker, batches = load(max_pending=4), []
    scheduler, queries = reranker.engine.scheduler, ["bal", "den", "fir", "kon"]
    want = [reranker.rank(query, texts[:2], top_k=1)[0] for query in queries[:3]]

    async def main():
        with held(scheduler):
            scheduler.on_batch = batches.append
            calls = [asyncio.create_task(reranker.arank(query, texts[:2], top_k=1)) for query in queries]
            await asyncio.to_thread(until, lambda: scheduler.jobs == 5)
            with pytest.raises(OverloadedError, match="4 requests"):
                await reranker.arank("one more", texts)
            calls[-1].cancel()
            await asyncio.wait([calls.pop()])
        return await asyncio.gather(*calls)

    got = [best for (best,) in asyncio.run(main())]
    assert [r.index for r in got] == [r.index for r in want]
    assert [r.logit for r in got] == pytest.approx([r.logit for r in want], abs=1e-4)
    until(lambda: reranker.pending.count == 0)
    reranker.close()
    assert [len(batch.waits) for batch in batches if batch.stage == "exact"] == [3]

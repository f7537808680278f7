"""Schemathesis, from the server's own OpenAPI document."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

# Merged into some bodies, since made-up ones seldom get as far as the model.
USABLE = {
    "rerank": [
        {"query": "fare?", "documents": ["bal", "den fir"], "ids": None, "texts": None},
        {"query": "fare?", "documents": None, "ids": ["t0", "t1"], "texts": None},
        {"query": "fare?", "documents": None, "ids": None, "texts": ["bal", "den fir"]},
    ],
    "score": [{"queries": "fare?", "documents": ["bal", "den fir"]}],
}


@pytest.mark.parametrize("examples", [60, pytest.param(1_500, marks=pytest.mark.slow)])
def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(client, examples):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    modes, statuses = list(schemathesis.GenerationMode), set()

    @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(st.one_of([operation.as_strategy(mode) for operation in operations for mode in modes]), st.data())
    def check(case, data):
        if isinstance(case.body, dict):
            case.body |= data.draw(st.sampled_from([{}, *USABLE.get(case.path.rpartition("/")[2], ())]))
        reply = case.call(base_url=str(client.base_url))
        case.validate_response(reply, checks=[not_a_server_error, response_schema_conformance])
        statuses.add(reply.status_code)

    check()
    assert {200, 400} <= statuses

from prometheus_client.parser import text_string_to_metric_families


async def test_an_operator_scrapes_the_metrics(make_service):
    service = await make_service(model="mock", metrics=True)
    await service.api.ask()
    assert [(await api.get("/metrics")).status_code for api in (service.client(), service.api)] == [401, 403]
    response = await service.as_user(admin=True).get("/metrics")
    values = {
        sample.name: sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert values["turnlog_time_to_first_token_seconds_count"] == 1
    assert values.keys() >= {"turnlog_commit_seconds_count", "turnlog_live_turns", "turnlog_projector_lag_events"}


async def test_metrics_that_are_off_say_so(serve, open_app, sqlite_dsn):
    service = await serve(await open_app(sqlite_dsn, model="mock"))
    response = await service.as_user(admin=True).get("/metrics")
    assert (response.status_code, "TURNLOG_METRICS" in response.json()["detail"]) == (404, True)

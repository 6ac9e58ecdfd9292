import pytest

from tests.support.shop import Shop


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def dsn(request):
    return request.getfixturevalue(f"{request.param}_dsn")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def service(make_service, shop):
    return await make_service(**shop.arguments)


@pytest.fixture
async def sqlite_service(serve, open_app, sqlite_dsn, shop):
    return await serve(await open_app(sqlite_dsn, **shop.arguments))

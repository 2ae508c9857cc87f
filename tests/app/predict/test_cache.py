from app.database.startup import open_database
from app.predict.cache import ModelCache
from app.settings import Settings
from tests.service import Deployment, expect, line_job


def test_the_cache_keeps_recent_models_within_its_bound(tmp_path):
    with Deployment(tmp_path, data_dir=tmp_path) as deployment:
        api = deployment.serve()
        exported = api.get(f"/models/{api.train(line_job())['model_id']}/export").content
        for name in "abc":
            expect(api.post(f"/models?name={name}", content=exported), 201)
    settings = Settings(data_dir=tmp_path, database_url=None, model_cache_bytes=2 * len(exported))
    database = open_database(settings, upgrade=False)
    cache = ModelCache(database, settings)

    loaded = {name: cache.get(name)[1] for name in "abc"}

    assert [cache.get(name)[1] is loaded[name] for name in "cba"] == [True, True, False]
    database.close()

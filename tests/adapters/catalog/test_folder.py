import pytest

from turnlog.adapters.catalog.folder import SAMPLE_CATALOG, CatalogFolder
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.strategy.errors import IdListError


def test_each_list_is_a_search_and_other_files_are_not(tmp_path):
    for name in ("kinases.txt", "Set 1.2.CSV", "bare", ".DS_Store", "~$kinases.csv", "README.txt", "kinases.txt~"):
        (tmp_path / name).write_text("GENE_0001")
    (tmp_path / "folder").mkdir()
    folder = CatalogFolder(tmp_path)
    assert set(folder.files()) == {"kinases", "Set 1.2", "bare"}
    assert folder.find("KINASES.txt", folder.files()) == "kinases"


def test_two_files_of_one_stem_must_agree(tmp_path):
    (tmp_path / "a.txt").write_text("GENE_0001")
    (tmp_path / "a.csv").write_text("id,note\ngene_0001,x")
    folder = CatalogFolder(tmp_path)
    assert list(folder.listing("a", folder.files()).spellings) == ["gene_0001"]
    (tmp_path / "a.txt").write_text("GENE_0001 GENE_0002")
    with pytest.raises(IdListError, match=r"'a.csv' and 'a.txt' hold different ids"):
        folder.listing("a", folder.files())


def test_a_missing_folder_names_the_setting(tmp_path):
    with pytest.raises(ConfigurationError, match="TURNLOG_CATALOG"):
        CatalogFolder(tmp_path / "absent").files()


def test_every_sample_list_says_that_it_is_made_up():
    folder = CatalogFolder(SAMPLE_CATALOG)
    listings = [folder.listing(name, folder.files()) for name in folder.files()]
    assert len(listings) == 5
    assert all(listing.spellings and listing.note.startswith("Made-up") for listing in listings)


async def test_the_folder_comes_from_the_environment_and_case_does_not_split_an_id(make_app, tmp_path, monkeypatch):
    (lists := tmp_path / "lists").mkdir()
    (lists / "one.txt").write_text("PF3D7_0102600 PF3D7_0203100")
    (lists / "two.csv").write_text("Note;Gene ID\r\nx;pf3d7_0203100\r\n", "utf-16")
    monkeypatch.setenv("TURNLOG_CATALOG", str(lists))
    strategies = (await make_app()).as_user("lab", "ada").strategies
    root = {"operator": "AND", "primaryInput": {"searchName": "one"}, "secondaryInput": {"searchName": "two"}}
    assert await strategies.ids((await strategies.create({"root": root})).id) == ["PF3D7_0203100"]

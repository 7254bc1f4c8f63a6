def test_search_treats_glob_characters_literally(sqlite_harness):
    names = ["[eu]sales", "a*b", "why?", "x]^[y", "чай", "e"]
    for name in names:
        sqlite_harness.create_job(name=name, folder=name)

    for name in names[:-1]:
        for query in {"q": name}, {"folder": name}:
            assert [job["name"] for job in sqlite_harness.admin.list_all("/jobs", **query)] == [name]

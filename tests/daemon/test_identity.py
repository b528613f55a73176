from edge_sc.daemon import identity


def test_boxes_cloned_from_one_image_have_distinct_stable_names(tmp_path, monkeypatch):
    names = set()
    serial_number_path = tmp_path / "serial"
    monkeypatch.setattr(identity, "_SERIAL_NUMBER_PATH", serial_number_path)
    for index in range(10):
        interface = tmp_path / f"{index}/eth0"
        interface.mkdir(parents=True)
        (interface / "device").touch()
        (interface / "addr_assign_type").write_text("0\n")
        (interface / "address").write_text(f"48:b0:2d:00:00:0{index}\n")
        serial_number_path.write_text(f"142312{index}\0" if index % 2 else "0000\0")
        monkeypatch.setattr(identity, "_INTERFACES_DIRECTORY", interface.parent)
        names |= {identity.get_box_name("meadow"), identity.get_box_name("meadow")}
    assert len(names) == 10
    assert all(name.startswith("meadow-") for name in names)

"""The viewer's server: access control, saving, the timeline and exports."""

import json
import queue
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from matplotlib.path import Path as Polygon

import streamseg
from streamseg.errors import InputError, OptionError
from streamseg.exports.export import FORMATS
from streamseg.tracking.annotation import Compositor
from streamseg.viewer.document import PromptDocument
from streamseg.viewer.export_job import ExportJob
from streamseg.viewer.outlines import trace_outlines
from tests.helpers.moving_disc import FIRST_FRAME, get_disc_center, get_disc_result, make_disc_frames
from tests.helpers.snapshots import snapshot_directory
from tests.viewer.client import (
    OBJECT_NAME,
    TIMEOUT_SECONDS,
    RequestError,
    read_entries,
    request_json,
    run_shell_command,
    send_edit,
    send_request,
    wait_for_timeline,
    wait_until,
)

DISC_MARK = {"frame": 9, "points": [list(get_disc_center(9))]}
FORM = {"scope": "objects", "ids": [], "regions": "", "level": 0, "format": "tiff", "name": None, "overwrite": False}


def plan_export(viewer, **fields):
    return request_json(viewer, "export-plan", FORM | fields)


def run_export(viewer, **fields):
    request_json(viewer, "export", FORM | fields)
    return wait_until(viewer, "export-status", lambda job: job["state"] != "running")


def get_spans(viewer):
    return {each["id"]: each["spans"] for each in wait_for_timeline(viewer)["objects"]}


def test_server_requires_token_and_serves_only_its_routes(start_viewer, store):
    viewer = start_viewer(store)
    assert viewer.server_address[0] == "127.0.0.1"
    assert send_request(viewer, viewer.root)[0] == send_request(viewer, f"{viewer.root}metadata")[0] == 200
    for name in ("../zarr.json", "server.py", "../server.py", "edit?action=undo"):
        assert send_request(viewer, viewer.root + name)[0] == 404
    assert send_request(viewer, "/")[0] == send_request(viewer, "/metadata")[0] == 404
    assert send_request(viewer, viewer.root, Host="elsewhere.invalid")[0] == 404


@pytest.mark.parametrize(
    "query",
    ["index=x", "index=0", "index=99&size=64&level=0", "index=0&size=64&level=99", "index=0&size=64&level=0&regions=a"],
)
def test_invalid_query_is_a_client_error(start_viewer, store, query):
    viewer = start_viewer(store)
    assert send_request(viewer, f"{viewer.root}image?{query}&style=overlay")[0] == 400


def test_handler_exception_is_a_logged_server_error(start_viewer, store, caplog):
    viewer = start_viewer(store)
    viewer.routes.handlers["GET", "metadata"] = lambda _: {}["absent"]
    assert send_request(viewer, f"{viewer.root}metadata")[0] == 500
    assert "KeyError: 'absent'" in caplog.text


def test_post_requires_token_host_origin_and_content_type(start_viewer, object_store):
    viewer = start_viewer(object_store)
    path = f"{viewer.root}edit"
    edit = {"action": "delete", "ids": [1]}
    assert send_request(viewer, "/edit", edit)[0] == 404
    assert send_request(viewer, path, edit, Host="elsewhere.invalid", Origin="http://elsewhere.invalid")[0] == 404
    for headers in ({"Origin": "http://elsewhere.invalid"}, {"Origin": "null"}, {"Content-Type": "text/plain"}):
        assert send_request(viewer, path, edit, **headers)[0] == 403
    assert not viewer.prompts_path.exists()
    assert send_request(viewer, path, edit)[0] == 200


def test_browser_command_line_omits_token(monkeypatch):
    opened_urls = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened_urls.put)
    with streamseg.view(get_disc_result()) as viewer:
        url = opened_urls.get(timeout=60)
        launch_page = Path.from_uri(url)
        assert viewer.root.strip("/") not in url
        assert viewer.url in launch_page.read_text()
        assert launch_page.parent.stat().st_mode & 0o077 == 0
    assert not launch_page.exists()


def test_prompts_path_must_be_outside_the_store(start_viewer, store):
    with pytest.raises(OptionError, match="outside"):
        start_viewer(store, prompts=store / "zarr.json")


def test_view_without_source_video_offers_only_labels(start_viewer, tmp_path):
    streamseg.segment(make_disc_frames()[:3], tmp_path / "out.zarr")
    viewer = start_viewer(tmp_path / "out.zarr")
    assert "--video" in request_json(viewer, "image?index=1&size=640&level=0&style=overlay")["notice"]
    assert not request_json(viewer, "metadata")["canMark"]
    formats = plan_export(viewer, scope="regions", regions="0:1")["formats"]
    assert (formats["tiff"], formats["cutout"]) == ("", "needs the video")
    viewer.prompts_path.write_text(json.dumps([{"name": "a", "frame": 0, "points": [24, 36], "sam": True}]))
    assert "--video" in wait_until(viewer, "status", lambda status: status["error"])["error"]


def test_outlines_enclose_exactly_the_pixels_of_each_object():
    labels = np.random.default_rng(0).integers(0, 3, (12, 15), np.uint32)
    centers = np.mgrid[:12, :15][::-1].reshape(2, -1).T + 0.5
    outlines = trace_outlines(labels)
    assert {outline["id"] for outline in outlines} == {1, 2}
    for outline in outlines:
        polygons = [np.array(text.split(), int).reshape(-1, 2) for text in outline["path"][1:-1].split("ZM")]
        counts = sum(Polygon(polygon).contains_points(centers) for polygon in polygons)
        np.testing.assert_array_equal(counts.reshape(labels.shape) % 2, labels == outline["id"])


def test_edits_of_stored_objects_update_timeline_and_can_be_undone(start_viewer, object_store):
    viewer = start_viewer(object_store)
    initial_spans = get_spans(viewer)
    disc_stop = initial_spans[2][0][1]
    assert initial_spans == {1: [[0, 10]], 2: [[10, disc_stop]], 3: [[0, 28]]}
    send_edit(viewer, "merge", ids=[1, 2])
    send_edit(viewer, "rename", id=1, name=OBJECT_NAME)
    assert send_edit(viewer, "split", id=1, frame=FIRST_FRAME + 4)["newId"] == 4
    send_edit(viewer, "end", ids=[3], frame=FIRST_FRAME + 20)
    send_edit(viewer, "delete", ids=[1])
    final_objects = [
        {"id": 3, "name": "object", "spans": [[0, 20]]},
        {"id": 4, "name": OBJECT_NAME, "spans": [[4, disc_stop]]},
    ]
    assert wait_for_timeline(viewer)["objects"] == final_objects
    for _ in range(6):
        send_edit(viewer, "undo")
    assert (get_spans(viewer), read_entries(viewer)) == (initial_spans, [])
    for _ in range(6):
        send_edit(viewer, "redo")
    assert wait_for_timeline(start_viewer(object_store))["objects"] == final_objects


def test_renaming_an_object_keeps_the_name_of_one_split_from_it(start_viewer, object_store):
    viewer = start_viewer(object_store)
    wait_for_timeline(viewer)
    send_edit(viewer, "split", id=3, frame=16)
    send_edit(viewer, "rename", id=3, name="square")
    assert [each["name"] for each in wait_for_timeline(viewer)["objects"][2:]] == ["square", "object"]


@pytest.mark.slow
def test_object_is_marked_again_after_its_split_parts_are_deleted(start_viewer, store):
    viewer = start_viewer(store)
    send_edit(viewer, "create", mark=DISC_MARK)
    expected_path = request_json(viewer, "outlines?index=7")["outlines"][0]["path"]
    send_edit(viewer, "split", id=1, frame=16)
    send_edit(viewer, "delete", ids=[1, 2])
    send_edit(viewer, "create", mark=DISC_MARK)
    assert [outline["path"] for outline in request_json(viewer, "outlines?index=7")["outlines"]] == [expected_path]


@pytest.mark.slow
def test_clearing_marks_keeps_the_name_and_removes_unused_relabelings(start_viewer, store):
    viewer = start_viewer(store)
    send_edit(viewer, "create", mark=DISC_MARK)
    send_edit(viewer, "rename", id=1, name="disc")
    send_edit(viewer, "create", mark={"frame": 12, "points": [[20, 70]]})
    send_edit(viewer, "merge", ids=[1, 2])
    send_edit(viewer, "end", ids=[1], frame=20)
    objects = send_edit(viewer, "clear", id=1, frame=9)["status"]["objects"]
    assert [(each["id"], each["name"]) for each in objects] == [(1, "disc")]
    send_edit(viewer, "clear", id=1, frame=12)
    assert read_entries(viewer) == []


def test_concurrent_edits_are_all_saved(start_viewer, object_store):
    viewer = start_viewer(object_store)
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda frame: send_edit(viewer, "split", id=3, frame=frame), range(10, 18)))
    assert sorted(response["newId"] for response in responses) == list(range(4, 12))
    send_edit(start_viewer(object_store), "rename", id=1, name="second server")
    send_edit(viewer, "rename", id=2, name="first server")
    assert len(read_entries(viewer)) == 1 + 2 * 8 + 2


@pytest.mark.slow
def test_hand_edited_file_is_loaded_and_extended(start_viewer, store):
    viewer = start_viewer(store)
    send_edit(viewer, "create", mark=DISC_MARK)
    content = json.dumps([{"name": "by hand", **DISC_MARK}], indent=4).encode("utf-16")
    viewer.prompts_path.write_bytes(content)
    viewer.prompts_path.chmod(0o600)
    wait_until(viewer, "status", lambda status: status["objects"][0]["name"] == "by hand")
    send_edit(viewer, "create", mark={"frame": 9, "points": [[20, 70]]})
    assert [(entry["id"], entry["name"]) for entry in read_entries(viewer)] == [(1, "by hand"), (2, "object")]
    assert viewer.prompts_path.stat().st_mode & 0o777 == 0o600
    send_edit(viewer, "undo")
    assert viewer.prompts_path.read_bytes() == content


@pytest.mark.parametrize("content", ['[{"id": 1, "name": "a"', '[{"id": 1, "nmae": "a"}]', '[{"made_for": "other"}]'])
def test_invalid_file_is_never_replaced(start_viewer, object_store, content):
    viewer = start_viewer(object_store)
    send_edit(viewer, "rename", id=1, name="first")
    viewer.prompts_path.write_text(content)
    for each in (viewer, start_viewer(object_store)):
        wait_until(each, "status", lambda status: "correct it" in status["error"])
        for name, body in (("edit", {"action": "delete", "ids": [2]}), ("edit", {"action": "undo"}), ("export", FORM)):
            with pytest.raises(RequestError, match="correct it"):
                request_json(each, name, body)
    assert viewer.prompts_path.read_text() == content
    viewer.prompts_path.write_text('[{"id": 1, "name": "corrected"}]')
    assert wait_until(viewer, "status", lambda status: not status["error"])["objects"][0]["name"] == "corrected"


def test_rejected_edit_and_failed_write_keep_the_file(start_viewer, object_store, monkeypatch):
    viewer = start_viewer(object_store)
    send_edit(viewer, "rename", id=1, name="first")
    content = viewer.prompts_path.read_bytes()
    with pytest.raises(RequestError, match="lies outside"):
        send_edit(viewer, "mark", id=1, mark={"frame": 9, "points": [[500, 0]]})

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copymode", raise_disk_full)
    with pytest.raises(RequestError, match=r"not saved.*No space"):
        send_edit(viewer, "rename", id=1, name="second")
    assert viewer.prompts_path.read_bytes() == content
    assert wait_for_timeline(viewer)["objects"][0]["name"] == "first"


def test_save_by_another_program_during_an_edit_is_kept(tmp_path):
    path = tmp_path / "prompts.json"
    external_content = '[{"id": 1, "name": "external"}]'

    def save_externally(entries):
        path.write_text(external_content)
        return [*entries, {"id": 1, "name": "page"}]

    with pytest.raises(InputError, match="another program"):
        PromptDocument(path, list).edit(save_externally)
    assert path.read_text() == external_content


@pytest.mark.slow
def test_timeline_samples_start_at_displayed_frame_and_do_not_block_requests(start_viewer, store, monkeypatch):
    indices = []
    is_released = threading.Event()
    compute_labels = Compositor.compute_labels

    def record_index(self, index):
        indices.append(index)
        is_released.wait(TIMEOUT_SECONDS)
        return compute_labels(self, index)

    monkeypatch.setattr("streamseg.viewer.timeline.MAX_SAMPLE_COUNT", 14)
    monkeypatch.setattr("streamseg.viewer.editor._SAMPLE_BATCH_SIZE", 2)
    viewer = start_viewer(store)
    request_json(viewer, "outlines?index=13")
    monkeypatch.setattr(Compositor, "compute_labels", record_index)
    assert send_edit(viewer, "create", mark=DISC_MARK)["status"]["isBusy"]
    assert request_json(viewer, "image?index=3&size=640&level=0&style=video")["image"]
    is_released.set()
    ((start, stop),) = get_spans(viewer)[1]
    assert indices[:4] == [12, 14, 8, 10]
    assert sorted(indices) == list(range(0, 28, 2))
    assert start == 0 and 18 <= stop <= 24  # the disc has left the crop by index 22


@pytest.mark.slow
def test_timeline_has_shot_cuts_at_batch_boundaries(start_viewer, tmp_path, monkeypatch):
    monkeypatch.setattr("streamseg.viewer.timeline._CUT_BATCH_FRAMES", 6)
    scenes = np.random.default_rng(0).integers(0, 255, (3, 8, 12, 3), np.uint8).repeat(10, 1).repeat(10, 2)
    scenes[1] //= 4
    result = streamseg.segment(scenes.repeat([6, 5, 5], 0), tmp_path / "shots.zarr")
    assert wait_for_timeline(start_viewer(result))["cuts"] == [6, 11]


@pytest.mark.slow
@pytest.mark.parametrize(("scope", "regions"), [("objects", ""), ("regions", ""), ("regions", "0:1")])
def test_every_offered_command_runs_and_every_other_fails(start_viewer, store, run_command, scope, regions):
    viewer = start_viewer(store)
    assert all(plan_export(viewer)["formats"].values())
    send_edit(viewer, "create", mark=DISC_MARK)
    plan = plan_export(viewer, scope=scope, regions=regions)
    assert plan["formats"].keys() == FORMATS.keys()
    *tracking_command, _ = plan["command"].split(" &&\n")
    for command in tracking_command:
        run_shell_command(run_command, command)
    source = viewer.prompts_path.with_suffix(".tracked.zarr") if tracking_command else store
    for format, problem in plan["formats"].items():
        if problem:
            with pytest.raises(OptionError):
                streamseg.export(source, store.parent / f"x{FORMATS[format].suffixes[0]}", format, ids=regions or None)
        else:
            command = plan_export(viewer, scope=scope, regions=regions, format=format)["command"]
            run_shell_command(run_command, command.split(" &&\n")[-1])


def test_shell_passes_names_unchanged(start_viewer, object_store):
    viewer = start_viewer(object_store)
    name = "-a 'b' \"c\" $(echo d) `echo e` ; *.tif"
    script = "streamseg() { printf '%s\\n' \"$@\"; }\n" + plan_export(viewer, name=name, ids=[1, 3])["command"]
    arguments = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()
    destination = object_store.parent / name
    assert arguments == ["export", str(object_store), str(destination), "--format", "tiff", "--ids", "1,3"]


@pytest.mark.slow
def test_export_replaces_neither_inputs_nor_unrelated_outputs(start_viewer, object_store):
    viewer = start_viewer(object_store)
    send_edit(viewer, "delete", ids=[3])
    unrelated_store = shutil.copytree(object_store, viewer.prompts_path.with_suffix(".tracked.zarr"))
    snapshot = snapshot_directory(unrelated_store)
    assert run_export(viewer, name="out.tif")["state"] == "finished"
    assert snapshot_directory(unrelated_store) == snapshot
    for fields, message in (
        ({"name": "out.tif"}, "exists"),
        ({"name": "../out.tif"}, "without a directory"),
        ({"name": "out.json"}, ".tif"),
        ({"name": viewer.prompts_path.name, "format": "coco", "overwrite": True}, "is an input"),
        ({"name": object_store.name, "format": "zarr", "overwrite": True}, "is an input"),
    ):
        plan = plan_export(viewer, **fields)
        assert message in plan["problem"] and not plan["command"]
        with pytest.raises(RequestError, match=message):
            run_export(viewer, **fields)
    send_edit(viewer, "delete", ids=[2])
    assert run_export(viewer, name="out.tif", overwrite=True)["state"] == "finished"
    assert streamseg.open(viewer.prompts_path.with_suffix(".tracked-2.zarr")).table()["id"].tolist() == [1]


@pytest.mark.slow
def test_array_source_exports_from_the_page_without_a_command(start_viewer, tmp_path):
    viewer = start_viewer(streamseg.segment(make_disc_frames()[:3], tmp_path / "out.zarr"))
    send_edit(viewer, "create", mark={"frame": 0, "points": [[24, 36]]})
    plan = plan_export(viewer, format="cutout", name="out.mkv")
    assert (plan["problem"], plan["command"]) == ("", "")
    assert run_export(viewer, format="cutout", name="out.mkv")["state"] == "finished"


@pytest.mark.slow
def test_cancelled_tracking_leaves_no_result(tmp_path):
    jobs = queue.Queue()

    def track_until_cancelled(report_progress):
        def cancel_after_first_frame(stage, completed, total):
            if completed == 1:
                jobs.get(timeout=TIMEOUT_SECONDS).cancel()
            report_progress(stage, completed, total)

        prompts = [{"name": "disc", **DISC_MARK}]
        streamseg.track(get_disc_result(), tmp_path / "out.zarr", prompts=prompts, progress=cancel_after_first_frame)

    job = ExportJob(track_until_cancelled, {})
    jobs.put(job)
    job.wait()
    assert job.status["state"] == "cancelled"
    assert not (tmp_path / "out.zarr" / "zarr.json").exists()

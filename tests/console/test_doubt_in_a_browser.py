from playwright.sync_api import expect

from tests.doubt import flows
from tests.doubt.conftest import PATIENCE


def test_a_notice_names_the_doubt_until_it_is_undone_or_dismissed(serve):
    console = serve(flows)
    notice = console.page.locator("#in-doubt")
    for verb in ("Undo", "Dismiss"):
        console.engine.start(flows.pay(f"lost-{verb}"), id=verb).wait(PATIENCE)
        console.open(f"runs/{verb}")
        expect(notice).to_contain_text("In doubt: charge")
        notice.get_by_role("link", name=verb).click()
        console.confirm(verb)
        expect(notice).to_be_hidden()
    assert ("lost-Undo" in flows.refunds, "lost-Dismiss" in flows.refunds) == (True, False)


def test_the_notice_links_to_an_undo_under_way_and_goes_when_that_ends(serve):
    console = serve(flows)
    flows.broken.add("lost-slowly")
    run = console.engine.start(flows.pay("lost-slowly"), id="w")
    run.wait(PATIENCE)
    console.open("runs/w")
    console.page.locator("#in-doubt").get_by_role("link", name="Undo").click()
    console.confirm("Undo")
    expect(console.page.get_by_role("link", name="An undo is under way")).to_be_visible()

    console.engine.run(f"undo-{run.run_id}").skip("undo:charge", None)

    expect(console.page.locator("#in-doubt")).to_be_hidden()


def test_a_reset_needs_the_box_that_names_the_steps_it_repeats(serve):
    console = serve(flows)
    run = console.engine.start(flows.pay("twice"), id="w")
    run.wait(PATIENCE)
    address = f"{console.address}/ui/runs/w/reset?run={run.run_id}&node=charge"
    assert console.page.request.post(address, form={"repeat": "other steps"}).status == 409

    console.open("runs/w?node=charge")
    console.page.get_by_role("link", name="Reset from here").click()
    console.page.get_by_label("Repeat charge although its undo has not run").check()
    console.confirm("Reset")

    console.engine.run("w").result(PATIENCE)
    assert flows.charges.count("twice") == 2

import re

import pytest

from orchestrator import Refused, RunFailed, days, hours
from orchestrator_samples import onboarding as sample
from orchestrator_samples.onboarding import confirm_email, onboarding, send_mail

EMAIL = "ada@example.com"


def mails(workflows):
    return [call.args["text"] for call in workflows.calls(send_mail)]


def code(workflows):
    [only] = set(re.findall(r"code is (\w+)", " ".join(mails(workflows))))
    return only


def test_tips_come_three_days_after_the_confirmation(workflows):
    workflows.replay_every_yield()
    run = workflows.start(onboarding(EMAIL))
    workflows.advance(hours(30))
    assert [mail.split()[0] for mail in mails(workflows)] == ["Welcome!", "Please"]

    user_id = run.update(confirm_email, code(workflows))
    workflows.advance(days(3) - hours(1))
    assert (run.query(), len(mails(workflows))) == ("confirmed", 2)
    workflows.advance(hours(2))

    assert "tips" in mails(workflows)[-1]
    assert run.result() == user_id


def test_a_user_who_never_confirms_is_deleted_and_can_sign_up_again(workflows):
    run = workflows.start(onboarding(EMAIL))
    with pytest.raises(Refused, match="not the code"):
        run.update(confirm_email, "gu\N{LATIN SMALL LETTER E WITH ACUTE}ss")

    with pytest.raises(RunFailed, match="never confirmed"):
        run.result()

    assert workflows.steps == ["CreateUser", "SendMail", "SendMail", "SendMail", "DeleteUser"]
    assert workflows.start(onboarding(EMAIL)).query() == "unconfirmed"


def test_a_second_onboarding_cannot_take_or_delete_an_account(workflows):
    run = workflows.start(onboarding(EMAIL))
    run.update(confirm_email, code(workflows))
    run.result()

    for _ in range(2):
        with pytest.raises(RunFailed, match="already has an account"):
            workflows.result(onboarding(EMAIL))


def test_an_address_and_a_code_work_as_people_type_them(workflows, serve):
    client = serve(sample)
    assert client.post("/onboarding", json={"email": " Ada@Example.com "}).status_code == 202
    assert client.post("/onboarding", json={"email": EMAIL}).status_code == 409
    assert client.post("/onboarding", json={"email": "ada"}).status_code == 400

    assert client.post("/onboarding/confirm", json={"email": EMAIL, "code": "no"}).status_code == 422
    confirmed = client.post("/onboarding/confirm", json={"email": EMAIL, "code": f"{code(workflows).upper()} "})

    assert confirmed.json["userId"] == workflows.run(f"onboarding-{EMAIL}").result()


def test_a_confirmation_that_no_worker_answers_says_so(workflows, serve):
    workflows.start(onboarding(EMAIL), delay=days(1))

    unanswered = serve(sample).post("/onboarding/confirm", json={"email": EMAIL, "code": "any"})

    assert unanswered.status_code == 504
    assert "Is a worker running?" in unanswered.json["detail"]

from orchestrator import Refused, Signal, Update, current_script, hours, script, until

deposit = Signal("deposit", int)
withdraw = Update("withdraw", int, int)
refund = Update("refund", int, int)
close = Signal("close")


@script(id="account-{name}")
def account(name: str, balance: int = 100):
    me, is_open = current_script(), True

    def change(amount: int) -> int:
        nonlocal balance
        if balance + amount < 0:
            raise Refused(f"Only {balance} is left.")
        balance += amount
        me.publish("balance", balance)
        return balance

    def stop() -> None:
        nonlocal is_open
        is_open = False

    me.on(deposit, change)
    me.on(refund, change)
    me.on(withdraw, lambda amount: change(-amount))
    me.on(close, stop)
    yield until(lambda: not is_open)
    return balance


@script
def countdown(first: int):
    me = current_script()
    for left in range(first, -1, -1):
        yield hours(1)
        me.publish("left", left)
        me.stage("counting" if left else "done")
    yield close.wait()

"""From a Shared Drive to a typed table and an e-mail, with no click."""

from datetime import date
from decimal import Decimal

from bq_platform_tests.rig.dagster import dev_server
from bq_platform_tests.rig.processes import wait_for

COLUMNS = {
    "id": "STRING",
    "paid_on": {"type": "DATE", "from": "Data płatności"},
    "amount": {"type": "NUMERIC", "from": "Kwota"},
}


def export(row):
    return f"Zestawienie\r\n\r\nID;Data płatności;Kwota\r\n{row}\r\n".encode("cp1250")


def test_the_daemon_loads_an_export_and_mails_what_loaded_and_what_did_not(project, drive, smtp):
    project.configure(alerts=[{"url": smtp.url, "when": ["failed", "loaded"]}])
    url = f"{drive.url}/Płatności/*.csv"
    project.declare(url, {"encoding": "cp1250"}, columns=COLUMNS, every="5s")
    drive.put("Płatności/good.csv", export("067872;31.01.2024;7 931,29"))
    drive.put("Płatności/bad.csv", export("067873;31.01.2024;dużo"))
    with dev_server(project):
        wait_for(lambda: len(smtp.messages) >= 2, 120, "the digest and the failure")
    mail = str(smtp.take())
    assert "good.csv" in mail
    assert "line 4, column amount, value 'dużo'" in mail.replace("\\'", "'")
    assert project.rows("id, paid_on, amount") == [
        ("067872", date(2024, 1, 31), Decimal("7931.29"))
    ]

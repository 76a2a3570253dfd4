"""Actions on the front page. Importing this module lengthens the timeout of `expect`."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def select_file(page, content, name="table.csv", label="Upload a table"):
    buffer = content if isinstance(content, bytes) else content.encode()
    page.get_by_label(label).set_input_files({"name": name, "mimeType": "text/csv", "buffer": buffer})


def get_job_row(page, job):
    return page.locator(f"[data-id='{job['id']}']")


def download_text(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path().read_text()

"""Uses a page's forms as a person does."""


def act(page, opener, button, **fields):
    page.locator("summary", has_text=opener).first.click()
    form = page.locator("details[open] form")
    for name, value in fields.items():
        field = form.locator(f"[name={name}]")
        field.select_option(value) if name in ("component", "kind", "for") else field.fill(value)
    form.get_by_role("button", name=button).click()

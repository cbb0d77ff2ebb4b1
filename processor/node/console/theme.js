// The system's theme, until the user picks the other.

const KEY = "trift.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const button = /** @type {HTMLElement} */ (document.getElementById("theme"));
const systemTheme = () => (system.matches ? "dark" : "light");
const otherTheme = () => (document.documentElement.dataset.theme === "dark" ? "light" : "dark");

/** @param {string | null} theme */
function show(theme) {
  document.documentElement.dataset.theme = theme ?? systemTheme();
  button.textContent = otherTheme() === "dark" ? "Dark theme" : "Light theme";
}

button.onclick = () => {
  const theme = otherTheme();
  show(theme);
  if (theme === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, theme);
};
system.onchange = () => show(localStorage.getItem(KEY));
show(localStorage.getItem(KEY));

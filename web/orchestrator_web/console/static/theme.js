// Applies the chosen theme. This script is not a module, so that it runs before the page is first painted.
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const unlikeSystem = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === unlikeSystem ? "" : unlikeSystem;
  localStorage.setItem("theme", root.dataset.theme);
});
